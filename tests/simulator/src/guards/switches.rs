//! Finds the guards in a source file by their names, and gives each a switch.

use anyhow::{Context, Result};
use quote::ToTokens;
use syn::visit_mut::VisitMut;
use syn::{Attribute, Block, ImplItemFn, ItemFn};

use super::table::GUARDS;

/// The variable that names the guard to do without.
pub const WITHOUT: &str = "PICKET_WITHOUT_GUARD";
const MARK: &str = "The guard `";

#[derive(Default)]
struct Switches {
    found: Vec<String>,
    error: Option<anyhow::Error>,
}

fn add_switch(name: &str, body: &mut Block) -> Result<()> {
    let guard = GUARDS.iter().find(|guard| guard.name == name);
    let without = guard.with_context(|| format!("the guard {name} is not in the table"))?.without;
    let switch = format!(
        "{{ static OFF: std::sync::LazyLock<bool> =
              std::sync::LazyLock::new(|| std::env::var({WITHOUT:?}).is_ok_and(|it| it == {name:?}));
            if *OFF {{ return {without}; }} }}"
    );
    body.stmts.insert(0, syn::parse_str(&switch)?);
    Ok(())
}

impl Switches {
    fn consider(&mut self, attributes: &[Attribute], body: &mut Block) {
        for comment in attributes.iter().map(|it| it.to_token_stream().to_string()) {
            if let Some((name, _)) = comment.split_once(MARK).and_then(|it| it.1.split_once('`')) {
                self.error = self.error.take().or(add_switch(name, body).err());
                self.found.push(name.to_owned());
            }
        }
    }
}

impl VisitMut for Switches {
    fn visit_item_fn_mut(&mut self, function: &mut ItemFn) {
        self.consider(&function.attrs, &mut function.block);
    }

    fn visit_impl_item_fn_mut(&mut self, function: &mut ImplItemFn) {
        self.consider(&function.attrs, &mut function.block);
    }
}

/// The source with its switches, and the names of its guards. `None` if it has none.
pub fn insert(source: &str) -> Result<Option<(String, Vec<String>)>> {
    if !source.contains(MARK) {
        return Ok(None);
    }
    let (mut file, mut switches) = (syn::parse_file(source)?, Switches::default());
    switches.visit_file_mut(&mut file);
    switches
        .error
        .map_or_else(|| Ok(Some((file.to_token_stream().to_string(), switches.found))), Err)
}
