//! Matches a URI against an RFC 6570 template, to find the worker that can read it.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

/// The template's literal text and its expressions, in turn.
fn parts(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template
        .split('}')
        .map(|part| part.split_once('{').map_or((part, None), |(literal, expression)| (literal, Some(expression))))
}

/// Of two templates that match, the one with more literal text is the more specific.
pub(crate) fn literal_length(template: &str) -> usize {
    parts(template).map(|(literal, _)| literal.len()).sum()
}

/// The values of the template's variables, if it can expand to `uri`.
pub(crate) fn variables(template: &str, uri: &str) -> Option<HashMap<String, String>> {
    uri.strip_prefix(parts(template).next()?.0)?;
    let (mut pattern, mut names, mut query_names) = ("^".to_owned(), Vec::new(), Vec::new());
    for (literal, expression) in parts(template) {
        pattern += &regex::escape(literal);
        let Some(expression) = expression else { continue };
        let (operator, list) =
            expression.split_at(usize::from(expression.starts_with(['+', '#', '/', '.', ';', '?', '&'])));
        for (position, variable) in list.split(',').enumerate() {
            let name = variable.trim_end_matches('*').split(':').next()?;
            let value = if variable.ends_with('*') || matches!(operator, "+" | "#") { "(.+?)" } else { "([^/?#]+?)" };
            let piece = match operator {
                "?" | "&" => {
                    query_names.push(name);
                    pattern += if position == 0 { "(?:[?&][^#]*)?" } else { "" };
                    continue;
                }
                ";" => format!("(?:;{}={value})?", regex::escape(name)),
                "/" | "." => format!("(?:{}{value})?", regex::escape(operator)),
                _ if position > 0 => format!(",{value}"),
                "#" => format!("(?:#{value})?"),
                _ => value.to_owned(),
            };
            pattern += &piece;
            names.push(name);
        }
    }
    let captures = regex::Regex::new(&(pattern + "$")).ok()?.captures(uri)?;
    let in_path =
        names.into_iter().zip(captures.iter().skip(1)).filter_map(|(name, value)| Some((name, value?.as_str())));
    let query = uri.split('#').next()?.split_once('?').map_or("", |(_, query)| query);
    let in_query =
        query.split('&').filter_map(|pair| pair.split_once('=')).filter(|(name, _)| query_names.contains(name));
    Some(
        in_path
            .chain(in_query)
            .map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_expression_matches_its_expansions() {
        let matched = |template, uri| {
            let mut found: Vec<_> =
                variables(template, uri)?.into_iter().map(|(name, value)| format!("{name}={value}")).collect();
            found.sort();
            Some(found.join(" "))
        };
        assert_eq!(matched("t://{id}/data", "t://a%20b/data").unwrap(), "id=a b");
        assert_eq!(matched("file:///{+path}", "file:///a/b.txt").unwrap(), "path=a/b.txt");
        assert_eq!(matched("file:///{path*}", "file:///a/b").unwrap(), "path=a/b");
        assert_eq!(matched("t://{name}{.ext}{?q,n}", "t://x.md?n=2&other=1").unwrap(), "ext=md n=2 name=x");
        assert_eq!(matched("t://r{/a,b}", "t://r/1").unwrap(), "a=1");
        assert_eq!(matched("t://{id}/data", "t://a/b/data"), None);
        assert_eq!(matched("t://a.b/{id}", "t://aXb/1"), None);
    }
}
