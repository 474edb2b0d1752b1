//! The log: one line for each event, as text or as JSON.

use std::fmt;

use serde_json::{Map, Value};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Starts logging to standard output. Only the first call has an effect.
pub fn start(level: LevelFilter, format: LogFormat) {
    let lines = match format {
        LogFormat::Text => layer().with_target(false).boxed(),
        LogFormat::Json => layer().fmt_fields(JsonFields::new()).event_format(FlatJson).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(sources(level)).try_init();
}

/// kube warns at every retry of a watch, where the daemons say so once.
fn sources(level: LevelFilter) -> Targets {
    let libraries = if level >= LevelFilter::DEBUG { level } else { LevelFilter::OFF };
    Targets::new().with_default(libraries).with_target("picket", level)
}

/// Puts the fields of an event and of its spans side by side, so that `node` is always in one place.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let fields = |json: &str| serde_json::from_str::<Map<_, _>>(json).unwrap_or_default();
        let mut line = Map::new();
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            let extensions = span.extensions();
            line.extend(
                extensions
                    .get::<FormattedFields<JsonFields>>()
                    .into_iter()
                    .flat_map(|it| fields(it)),
            );
        }
        let (mut own, mut time) = (String::new(), String::new());
        context.format_fields(Writer::new(&mut own), event)?;
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        line.extend(fields(&own));
        line.insert("time".into(), time.into());
        line.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        writeln!(writer, "{}", Value::Object(line))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::sync::Arc;

    use serde_json::json;
    use tracing::Level;

    use super::*;

    #[test]
    fn a_json_line_is_one_flat_object() {
        let file = Arc::new(tempfile::tempfile().unwrap());
        let lines = layer().fmt_fields(JsonFields::new()).event_format(FlatJson);
        let subscriber = tracing_subscriber::registry().with(lines.with_writer(file.clone()));
        tracing::subscriber::with_default(subscriber, || {
            let _about =
                tracing::error_span!("about", node = "n2", failover = None::<&str>).entered();
            tracing::warn!(port = 1, "two\n\"lines\"");
        });
        let mut log = String::new();
        (&*file).rewind().unwrap();
        (&*file).read_to_string(&mut log).unwrap();
        assert_eq!(log.lines().count(), 1);
        let mut line: Map<String, Value> = serde_json::from_str(&log).unwrap();
        let time = line.remove("time").unwrap();
        time.as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
        let expected =
            json!({"level": "warn", "node": "n2", "port": 1, "message": "two\n\"lines\""});
        assert_eq!(Value::Object(line), expected);
    }

    #[test]
    fn libraries_are_heard_only_when_debugging() {
        let hears = |level, target| sources(level).would_enable(target, &Level::WARN);
        assert!(hears(LevelFilter::INFO, "picket_fencer::cache"));
        assert!(!hears(LevelFilter::INFO, "kube_runtime::watcher"));
        assert!(hears(LevelFilter::DEBUG, "kube_runtime::watcher"));
    }
}
