//! Generates `docs/settings.md` from the table of settings, and checks that the page is current.

use super::{Scope, Settings, keys};

const INTRODUCTION: &str = "\
# Settings

This page is generated from `engine/settings/src/keys.rs`. After changing that file, run
`SKEP_UPDATE_DOCS=1 cargo test --workspace settings::manual`.

| Statement | Effect |
|---|---|
| `SET key=value` | Sets a value for this session. A known key with a bad value is refused. An unknown key is kept, with a warning in the log if it is close to a known one. |
| `SET key`, `SET`, `SET -v` | Shows one value, those that have been set, or those and every default. |
| `RESET [key …]` | Goes back to the server's values. Variables are kept. |
| `SET hivevar:name=value` | Defines a variable, used as `${name}` or `${hivevar:name}`. A setting is `${hiveconf:key}`. |

`skep serve --hiveconf key=value` gives every session its starting value. So does an existing [hive-site.xml](configuration.md).
A [secret](security.md#secrets) can be set but never read back, and a server rejects `${env:…}` in a statement.
SET rejects the values that Hive rejects. A malformed flag, or value of a Hadoop key, gives a warning and counts as the default.
The settings of file formats, such as `orc.compress`, are in [formats](formats.md).
";

fn generate_manual() -> String {
    let mut page = INTRODUCTION.to_string();
    let sections = [
        (Scope::Session, "Session settings"),
        (Scope::Server, "Server settings, which SET cannot change"),
        (Scope::Ignored, "Accepted, with no effect"),
    ];
    for (scope, title) in sections {
        page += &format!("\n## {title}\n\n| Key, and its older names | Default | Effect |\n|---|---|---|\n");
        for setting in keys::ALL.iter().filter(|setting| setting.scope == scope) {
            let names: Vec<_> = setting.names().map(|name| format!("`{name}`")).collect();
            let default = if setting.default.is_empty() { String::new() } else { format!("`{}`", setting.default) };
            page += &format!("| {} | {default} | {} |\n", names.join("<br>"), setting.effect);
        }
    }
    page + "\nAny other key of Hive or Hadoop is kept, and has no effect either.\n"
}

#[test]
fn the_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    if std::env::var_os("SKEP_UPDATE_DOCS").is_some() {
        std::fs::write(path, generate_manual()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generate_manual(),
        "docs/settings.md is stale; its first lines say what to run"
    );
}

#[test]
fn no_name_belongs_to_two_settings() {
    for setting in keys::ALL {
        for name in setting.names() {
            let mut settings = Settings::default();
            settings.assign(name, setting.default).unwrap();
            assert_eq!(settings.assigned().keys().collect::<Vec<_>>(), [setting.key]);
        }
    }
}
