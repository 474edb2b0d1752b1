//! The words that a program can give as a reason. No type lists them all, so they are read from
//! its source, wherever in it they stand.

use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, BinOp, Meta};

use crate::Names;

#[derive(Default)]
pub struct Sources {
    /// String literals, and the variants of enums that become strings, less what is only compared.
    pub words: Names,
    /// Those variants, as `Enum::Variant`.
    pub variants: Names,
}

impl Sources {
    /// Leaves tests out.
    pub fn read(checkout: &Path, folders: &[&str]) -> Self {
        let mut sources = Self::default();
        folders.iter().for_each(|folder| sources.add(&checkout.join(folder)));
        sources
    }

    fn add(&mut self, path: &Path) {
        if path.file_stem().is_some_and(|it| it == "tests" || it == "released") {
            return;
        }
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| self.add(&entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") {
            let file = syn::parse_file(&fs::read_to_string(path).unwrap());
            self.visit_file(&file.unwrap_or_else(|error| panic!("{}: {error}", path.display())));
        }
    }
}

/// What stands in the brackets of each attribute of this name.
fn arguments(attributes: &[Attribute], name: &str) -> String {
    let lists = attributes.iter().filter_map(|it| match &it.meta {
        Meta::List(list) if list.path.is_ident(name) => Some(list.tokens.to_string()),
        _ => None,
    });
    lists.collect()
}

impl<'a> Visit<'a> for Sources {
    fn visit_item_mod(&mut self, module: &'a syn::ItemMod) {
        if arguments(&module.attrs, "cfg") != "test" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_enum(&mut self, item: &'a syn::ItemEnum) {
        let derived = arguments(&item.attrs, "derive");
        if !derived.contains("IntoStaticStr") && !derived.contains("Serialize") {
            return;
        }
        let renaming =
            |attributes| arguments(attributes, "strum") + &arguments(attributes, "serde");
        for variant in &item.variants {
            let (name, own) = (variant.ident.to_string(), renaming(&variant.attrs));
            let word = match (own.split('"').nth(1), renaming(&item.attrs).split('"').nth(1)) {
                (Some(renamed), _) => renamed.to_owned(),
                (None, Some("lowercase")) => name.to_lowercase(),
                (None, Some(case)) => format!("{name} in {case}"),
                (None, None) => name,
            };
            self.variants.insert(format!("{}::{word}", item.ident));
            self.words.insert(word);
        }
    }

    fn visit_lit_str(&mut self, literal: &'a syn::LitStr) {
        let text = literal.value();
        if text.chars().all(|c| c.is_ascii_alphanumeric()) {
            self.words.insert(text);
        }
    }

    /// Those like `vec![]` and `format!()`, whose arguments are expressions.
    fn visit_macro(&mut self, call: &'a syn::Macro) {
        let list = syn::punctuated::Punctuated::<syn::Expr, syn::Token![,]>::parse_terminated;
        if !call.path.is_ident("matches") {
            call.parse_body_with(list).iter().flatten().for_each(|it| self.visit_expr(it));
        }
    }

    fn visit_expr_binary(&mut self, expression: &'a syn::ExprBinary) {
        if !matches!(expression.op, BinOp::Eq(_) | BinOp::Ne(_)) {
            visit::visit_expr_binary(self, expression);
        }
    }

    fn visit_expr_method_call(&mut self, call: &'a syn::ExprMethodCall) {
        if call.method != "contains" {
            visit::visit_expr_method_call(self, call);
        }
    }

    fn visit_pat(&mut self, _: &'a syn::Pat) {}
}
