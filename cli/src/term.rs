//! Writing to a terminal or a pipe. Text from a cluster or a file can neither move the cursor nor forge a line.

use std::{
    fmt::{self, Display},
    io::{self, Write as _},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const BLUE: Style = AnsiColor::Blue.on_default();
pub const MAGENTA: Style = AnsiColor::Magenta.on_default();

/// Control characters, and the invisible ones that break or reorder a line.
pub fn is_harmful(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Shows each harmful character as its escape.
pub fn harmless(text: &str) -> String {
    replace_harmful(text, |c| c.escape_default().to_string())
}

/// Escapes what a JSON encoder leaves as it is. The value stays the same.
pub fn json_escaped(json: &str) -> String {
    replace_harmful(json, |c| if c == '\n' { c.into() } else { format!("\\u{:04x}", u32::from(c)) })
}

fn replace_harmful(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_harmful(c) { out.push_str(&escape(c)) } else { out.push(c) }
    }
    out
}

/// Harmless text, in one style.
#[derive(Clone)]
pub struct Span(Style, String);

pub fn styled(style: Style, text: impl Display) -> Span {
    Span(style, harmless(&text.to_string()))
}

pub fn plain(text: impl Display) -> Span {
    styled(PLAIN, text)
}

/// Lines to print. All text enters through a [`Span`], or an encoder that escapes it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Screen(String);

impl Screen {
    pub fn of(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut screen = Self::default();
        screen.line(spans);
        screen
    }

    /// With an empty line between them.
    pub fn paragraphs(screens: impl IntoIterator<Item = Self>) -> Self {
        Self(screens.into_iter().map(|screen| screen.0).collect::<Vec<_>>().join("\n"))
    }

    pub fn json(value: &impl Serialize) -> anyhow::Result<Self> {
        Ok(Self(json_escaped(&serde_json::to_string_pretty(value)?) + "\n"))
    }

    pub fn yaml_stream(values: &[impl Serialize]) -> anyhow::Result<Self> {
        let documents = values.iter().map(|value| Ok(crate::files::to_yaml(&serde_json::to_value(value)?)));
        Ok(Self(documents.collect::<anyhow::Result<Vec<_>>>()?.join("---\n")))
    }

    pub fn line(&mut self, spans: impl IntoIterator<Item = Span>) {
        self.0.extend(
            spans
                .into_iter()
                .filter(|span| !span.1.is_empty())
                .map(|Span(style, text)| format!("{style}{text}{style:#}")),
        );
        self.0.truncate(self.0.trim_end_matches(' ').len());
        self.0.push('\n');
    }

    pub fn blank(&mut self) {
        self.0.push('\n');
    }

    pub fn append(&mut self, other: Self) {
        self.0.push_str(&other.0);
    }

    /// Columns three spaces apart, as kubectl has them.
    pub fn table(&mut self, header: &[&str], rows: Vec<Vec<Span>>) {
        let header = header.iter().map(|it| styled(DIM, it)).collect();
        let rows: Vec<Vec<Span>> = [header].into_iter().chain(rows).collect();
        let width = |cell: &Span| cell.1.chars().count();
        let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(widest).collect();
        for row in rows {
            let cells = row.into_iter().zip(&widths);
            self.line(cells.flat_map(|(cell, widest)| {
                let gap = plain(" ".repeat(widest - width(&cell) + 3));
                [cell, gap]
            }));
        }
    }

    /// With colour only on a terminal, and never under `NO_COLOR`.
    pub fn print(&self) -> io::Result<()> {
        anstream::stdout().lock().write_all(self.0.as_bytes())
    }

    pub fn eprint(&self) {
        // With standard error gone, there is nowhere left to complain.
        anstream::stderr().write_all(self.0.as_bytes()).ok();
    }

    /// Replaces the frame before it on a terminal, and follows it in a pipe.
    pub fn print_frame(&self) -> io::Result<()> {
        use io::IsTerminal as _;
        let terminal = io::stdout().is_terminal();
        io::stdout().write_all(if terminal { b"\x1b[H\x1b[J" } else { b"" })?;
        self.print()?;
        io::stdout().write_all(if terminal { b"" } else { b"\n" })
    }
}

/// The text without its styles.
impl Display for Screen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        anstream::adapter::strip_str(&self.0).fmt(f)
    }
}

/// A line of the result, on standard output.
pub fn say(text: impl Display) -> io::Result<()> {
    Screen::of([plain(text)]).print()
}

/// A line about the result, on standard error.
pub fn note(text: impl Display) {
    Screen::of([plain(text)]).eprint();
}

/// Such as `1 pod` and `3 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `a, b, c and 97 more`.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > most { format!("{shown} and {} more", names.len() - most) } else { shown }
}

/// One word of a command that the user may paste into a shell.
pub fn shell_word(text: &str) -> String {
    let safe = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@".contains(c));
    if safe { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
