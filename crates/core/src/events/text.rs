//! Wording for counts and lists in messages.

/// `1 commit`, `2 commits`.
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b and 3 more`, naming at most `max` items.
pub fn abbreviated_list(items: &[String], max: usize) -> String {
    let (named, rest) = items.split_at(items.len().min(max));
    let rest = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("{}{rest}", named.join(", "))
}
