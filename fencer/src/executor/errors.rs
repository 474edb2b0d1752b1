//! What an error of the API server says about the fate of a request.

use picket_daemon::client::describe;

use crate::answer::Error;

/// How the API server words a webhook's denial, whose code the webhook chooses, and the failure of
/// a webhook that fails closed. Both go on to name the webhook.
const OF_WEBHOOKS: [&str; 2] =
    ["admission webhook \"", "Internal error occurred: failed calling webhook \""];

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let message = describe(&error);
        let kube::Error::Api(status) = error else { return Self::Unknown(message) };
        match status.code {
            // These are about the moment or the caller, not about the request.
            401 | 408 | 429 | 504 => Self::Unknown(message),
            _ if OF_WEBHOOKS.iter().any(|start| message.starts_with(start)) => {
                Self::Refused(message)
            }
            409 => Self::Conflict,
            // A missing object is named in the details. A missing kind is a fault.
            404 if status.details.as_ref().is_some_and(|it| !it.name.is_empty()) => Self::Conflict,
            400..500 => Self::Refused(message),
            _ => Self::Unknown(message),
        }
    }
}

/// That a read before a write is refused says nothing about the write.
pub fn of_check(error: Error) -> Error {
    match error {
        Error::Refused(message) => Error::Unknown(message),
        Error::Conflict | Error::Unknown(_) => error,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn error(code: u16, name: &str, message: &str) -> Error {
        let status = json!({"code": code, "message": message, "details": {"name": name}});
        kube::Error::Api(serde_json::from_value(status).unwrap()).into()
    }

    #[test]
    fn a_refusal_keeps_the_name_of_the_webhook_or_policy() {
        let denied = r#"admission webhook "guard.example" denied the request: no"#;
        let failed = r#"Internal error occurred: failed calling webhook "guard.example": failed to call webhook: context deadline exceeded"#;
        let policy = r#"pods "db" is forbidden: ValidatingAdmissionPolicy 'keep' with binding 'b' denied request: no"#;
        for (code, message) in
            [(400, denied), (409, denied), (500, denied), (500, failed), (422, policy)]
        {
            assert_eq!(error(code, "db", message), Error::Refused(message.into()), "{code}");
        }
    }

    #[test]
    fn a_missing_kind_is_a_refusal_and_a_missing_object_a_conflict() {
        assert_eq!(error(404, "", "not found"), Error::Refused("not found".into()));
        assert_eq!(error(404, "db", "not found"), Error::Conflict);
        assert_eq!(error(409, "db", "already exists"), Error::Conflict);
    }

    #[test]
    fn a_timeout_or_an_overload_leaves_the_fate_unknown() {
        for code in [429, 500, 503, 504] {
            assert_eq!(error(code, "", "later"), Error::Unknown("later".into()), "{code}");
        }
        let lost = kube::Error::Service("connection reset".into());
        assert_eq!(Error::from(lost), Error::Unknown("connection reset".into()));
    }
}
