//! SET, RESET and SHOW CONF.

use skep_settings::variables::Variables;
use skep_settings::{Setting, keys};
use skep_types::{Error, find_nearest_name};

use crate::context::StatementContext;
use crate::statement::Prepared;

pub fn set_value(cx: StatementContext, key: String, value: String) -> Prepared {
    Prepared::from_action(async move {
        cx.session.set(&key, &value)?;
        let key = key.strip_prefix("hiveconf:").unwrap_or(&key);
        if !Variables::is_variable_name(key)
            && Setting::find(key).is_none()
            && let Some(nearest) = find_nearest_name(key, keys::ALL.iter().flat_map(|setting| setting.names()))
        {
            cx.job.warn(format!("{key} is not a known setting. Did you mean {nearest}?"));
        }
        if let Some(setting) = Setting::find(key).filter(|setting| !setting.is_valid(&value)) {
            cx.job.warn(format!("{key} expects {}, and was set to '{value}'", setting.kind.description()));
        }
        Ok(())
    })
}

pub fn show_value(cx: StatementContext, key: String) -> Prepared {
    Prepared::from_lines("set", async move {
        let state = cx.session.state();
        Ok(vec![match state.variables.lookup(&key, cx.settings()) {
            Some(value) => format!("{key}={value}"),
            None => format!("{key} is undefined"),
        }])
    })
}

pub fn list_values(cx: StatementContext, with_defaults: bool) -> Prepared {
    Prepared::from_lines("set", async move {
        let state = cx.session.state();
        let values = cx.settings().list_visible(with_defaults).into_iter().chain(state.variables.iter());
        Ok(values.map(|(key, value)| format!("{key}={value}")).collect())
    })
}

/// Variables outlive RESET, as in Hive.
pub fn reset_values(cx: StatementContext, keys: Vec<String>) -> Prepared {
    Prepared::from_action(async move {
        let settings = &mut cx.session.state().settings;
        if keys.is_empty() {
            *settings = cx.engine().settings().clone();
        }
        keys.iter().for_each(|key| settings.reset(key, cx.engine().settings()));
        Ok(())
    })
}

pub fn describe_setting(key: String) -> Prepared {
    Prepared::from_text_rows(&["default", "type", "desc"], async move {
        let setting =
            Setting::find(&key).ok_or_else(|| Error::execution(format!("invalid configuration name {key}")))?;
        Ok(vec![vec![Some(setting.default.into()), Some(setting.kind.description()), Some(setting.effect.into())]])
    })
}
