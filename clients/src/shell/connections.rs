//! Beeline's connection options: a URL, a name in `beeline-site.xml`, a properties file, or the saved URL.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Arguments, read_password, read_text};
use crate::{Error, Result, Url};

const SAVED_URL: &str = "beeline.lastconnectedurl";

/// Returns the URL that the arguments specify, with their credentials.
pub(super) fn resolve_server_url(arguments: &Arguments) -> Result<Option<Url>> {
    let mut url = match (&arguments.url, &arguments.connection_name, &arguments.property_file) {
        (Some(url), ..) => url.parse()?,
        (_, Some(name), _) => read_named_url(name)?.parse()?,
        (.., Some(file)) => read_property_file(file)?,
        _ if arguments.reconnect => read_saved_url()?.parse()?,
        _ => return Ok(None),
    };
    log_in_as(&mut url, arguments.user.clone(), arguments.password.clone(), arguments.password_file.clone())?;
    Ok(Some(url))
}

/// Applies `-n`, `-p` and `-w`. A `-p` without a value prompts for the password.
pub fn log_in_as(
    url: &mut Url,
    user: Option<String>,
    password: Option<Option<String>>,
    file: Option<PathBuf>,
) -> Result<()> {
    url.user = user.filter(|user| !user.is_empty()).unwrap_or(url.user.clone());
    match (file, password) {
        (Some(file), _) => url.password = read_text(&file)?.trim_end_matches(['\r', '\n']).into(),
        (_, Some(None)) => url.password = read_password("Password: ")?,
        (_, Some(Some(password))) if !password.is_empty() => url.password = password,
        _ => {}
    }
    Ok(())
}

/// Saves `url`, without its password, for `-r`. Beeline's other preferences in the file are preserved.
pub(super) fn save_url(url: &Url) -> Result<()> {
    let file = get_preferences_path()?;
    let write = || {
        std::fs::create_dir_all(file.with_file_name(""))?;
        let mut file = std::fs::File::options().append(true).create(true).open(&file)?;
        write!(file, "\n{SAVED_URL}={}\n", url.without_password().replace('\\', "\\\\"))
    };
    write().map_err(|error| Error::new(format!("{}: {error}", file.display())))
}

fn read_saved_url() -> Result<String> {
    let text = Some(get_preferences_path()?).filter(|file| file.exists()).map(|file| read_text(&file)).transpose()?;
    let url = parse_properties(&text.unwrap_or_default()).into_iter().rfind(|(key, _)| key == SAVED_URL);
    url.map(|(_, url)| url).ok_or_else(|| Error::new("No connection has been saved: connect, and then use !save"))
}

fn get_preferences_path() -> Result<PathBuf> {
    Ok(dirs::home_dir().ok_or_else(|| Error::new("No home directory was found"))?.join(".beeline/beeline.properties"))
}

fn read_named_url(name: &str) -> Result<String> {
    let directories = [
        dirs::home_dir().map(|home| home.join(".beeline")),
        std::env::var_os("HIVE_CONF_DIR").map(PathBuf::from),
        Some("/etc/hive/conf".into()),
    ];
    let file = directories
        .into_iter()
        .flatten()
        .map(|directory| directory.join("beeline-site.xml"))
        .find(|file| file.exists());
    let file =
        file.ok_or_else(|| Error::new("There is no beeline-site.xml in ~/.beeline, $HIVE_CONF_DIR or /etc/hive/conf"))?;
    let (text, invalid) = (read_text(&file)?, |reason: String| Error::new(format!("{}: {reason}", file.display())));
    let document = roxmltree::Document::parse(&text).map_err(|error| invalid(error.to_string()))?;
    let value = |name: &str| {
        let key = format!("beeline.hs2.jdbc.url.{name}");
        let mut names = document.descendants().filter(|node| node.has_tag_name("name"));
        let property = names.rfind(|node| node.text().is_some_and(|text| text.trim() == key))?.parent()?;
        property.children().find(|node| node.has_tag_name("value"))?.text().map(str::trim)
    };
    // The entry `default` holds the name of another.
    let url = value(name).and_then(|found| if name == "default" { value(found) } else { Some(found) });
    url.map(Into::into).ok_or_else(|| invalid(format!("no URL is named {name}")))
}

fn read_property_file(file: &Path) -> Result<Url> {
    let properties = parse_properties(&read_text(file)?);
    // As in Beeline, a key may have any prefix, such as `javax.jdo.option.`.
    let get = |suffixes: [&str; 2]| {
        properties
            .iter()
            .rfind(|(key, _)| suffixes.iter().any(|end| key.ends_with(end)))
            .map(|(_, value)| value.clone())
    };
    let url = get(["url", "ConnectionURL"]).ok_or_else(|| Error::new(format!("{} has no url", file.display())))?;
    let mut url = url.parse()?;
    log_in_as(&mut url, get(["user", "ConnectionUserName"]), get(["password", "ConnectionPassword"]).map(Some), None)?;
    Ok(url)
}

/// The entries of a Java properties file, in order.
fn parse_properties(text: &str) -> Vec<(String, String)> {
    let (mut lines, mut entries) = (text.lines().map(str::trim_start), Vec::new());
    while let Some(line) = lines.find(|line| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let (mut parts, mut part, mut has_separator) = ([String::new(), String::new()], 0, false);
        let mut rest = line.chars();
        while let Some(c) = rest.next() {
            let before_value = parts[1].is_empty();
            match c {
                '\\' => match rest.next() {
                    None => rest = lines.next().unwrap_or_default().chars(),
                    Some('u') => {
                        let code = u32::from_str_radix(&rest.by_ref().take(4).collect::<String>(), 16);
                        parts[part].extend(code.ok().and_then(char::from_u32));
                    }
                    Some('t') => parts[part].push('\t'),
                    Some('n') => parts[part].push('\n'),
                    Some('r') => parts[part].push('\r'),
                    Some(other) => parts[part].push(other),
                },
                '=' | ':' if before_value && !has_separator => (part, has_separator) = (1, true),
                ' ' | '\t' if before_value => part = 1,
                _ => parts[part].push(c),
            }
        }
        entries.push(parts.into());
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::parse_properties;

    #[test]
    fn properties_are_read_as_java_does() {
        let entries = parse_properties("# note\n a = jdbc\\:hive2\\://h;\\\n   x\\=1\r\n!no\nb:=\\u00e9 \nc d\ne\n");
        let entries: Vec<_> = entries.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        assert_eq!(entries, [("a", "jdbc:hive2://h;x=1"), ("b", "=é "), ("c", "d"), ("e", "")]);
    }
}
