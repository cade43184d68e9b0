//! Label selectors as kubectl's `-l` writes them.

use anyhow::{Context, Result};
use ballast_core::{
    selector::{Operator, Requirement, Selector},
    spec::check_label,
};

/// Reads `a=b,c!=d,e in (f,g),h,!i`. Empty text selects everything.
pub fn parse(text: &str) -> Result<Selector> {
    let mut selector = Selector::default();
    let mut in_list = false;
    let terms = text.split(|c| {
        in_list = (in_list || c == '(') && c != ')';
        c == ',' && !in_list
    });
    for term in terms.filter(|_| !text.trim().is_empty()).map(str::trim) {
        let it = requirement(term).with_context(|| format!("{term:?} is not a label selector"))?;
        for value in it.values.iter().map(String::as_str).chain([""]) {
            check(&it.key, value)?;
        }
        match (it.operator, &it.values[..]) {
            (Operator::In, [value]) if !selector.match_labels.contains_key(&it.key) => {
                selector.match_labels.insert(it.key, value.clone());
            }
            _ => selector.match_expressions.push(it),
        }
    }
    Ok(selector)
}

/// Reads `key=value`.
pub fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("a label is written KEY=VALUE")?;
    check(key, value)?;
    Ok((key.into(), value.into()))
}

fn check(key: &str, value: &str) -> Result<()> {
    check_label(key, value, "").map_err(|failure| anyhow::anyhow!(failure.message))
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, list)) = term.split_once('(') {
        let (key, operator) = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In),
            [key, "notin"] => (key, Operator::NotIn),
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, vec![])
    } else {
        (term, Operator::Exists, vec![])
    };
    Some(Requirement {
        key: key.trim().into(),
        operator,
        values: values.into_iter().map(|it| it.trim().into()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn every_form_of_kubectl_is_read() {
        let selector = parse("a=1, b==2,c!=3,d in (4, 5),e notin (6),f,!g,a=7").unwrap();
        let expected = json!({"matchLabels": {"a": "1", "b": "2"}, "matchExpressions": [
            {"key": "c", "operator": "NotIn", "values": ["3"]},
            {"key": "d", "operator": "In", "values": ["4", "5"]},
            {"key": "e", "operator": "NotIn", "values": ["6"]},
            {"key": "f", "operator": "Exists"},
            {"key": "g", "operator": "DoesNotExist"},
            {"key": "a", "operator": "In", "values": ["7"]},
        ]});
        assert_eq!(json!(selector), expected);
        assert_eq!(json!(parse("").unwrap()), json!({}));
    }

    #[test]
    fn a_mistyped_selector_never_selects_everything() {
        for text in [",", "a=1,", "=1", "a in 1", "a in (1", "a=/b", "a:1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
