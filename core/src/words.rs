//! Counts and lists, as messages give them.

use std::fmt::Display;

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `total` names.
pub fn listing(names: impl IntoIterator<Item = impl Display>, total: usize) -> String {
    listing_up_to(5, names, total)
}

pub fn listing_up_to(most: usize, names: impl IntoIterator<Item = impl Display>, total: usize) -> String {
    let names: Vec<_> = names.into_iter().take(most).map(|name| name.to_string()).collect();
    match total.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
