//! Writing a script for `sh -c` in which users' text stays text.
//!
//! Two programs read the script. First the kubelet, which knows nothing of quotes: it replaces
//! `$(NAME)` with a variable of the container, and `$$` with `$`. Then the shell.
//!
//! Plain text goes in single quotes. Text with a `$(NAME)` cannot, as the value may hold a quote, so
//! it goes in a here-document that is read into a variable before the first step.

use std::fmt::Write;

/// Reads all of its input but the last newline, with nothing but the shell. The names have a prefix
/// because to assign to one of the container's variables would change it for the runner too.
const READ_TEXT: &str = r#"read_text() {
IFS= read -r BLIXT_TEXT
while IFS= read -r BLIXT_LINE; do BLIXT_TEXT="$BLIXT_TEXT
$BLIXT_LINE"; done
}
"#;

/// One argument of a command.
#[derive(Clone, Debug)]
pub(super) struct Word(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Syntax(&'static str),
}

impl<T: Into<String>> From<T> for Word {
    fn from(text: T) -> Self {
        Self(vec![Part::Text(text.into())])
    }
}

impl Word {
    /// Our own words, for the shell to interpret. Being `'static`, they cannot be a user's.
    pub(super) fn syntax(syntax: &'static str) -> Self {
        Self(vec![Part::Syntax(syntax)])
    }

    /// Both as one word.
    pub(super) fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }
}

/// A list of [`Word`]s, from words and text.
macro_rules! words {
    ($($word:expr),* $(,)?) => { vec![$($crate::render::shell::Word::from($word)),*] };
}
pub(super) use words;

/// The script that runs each step if the one before it succeeded.
pub(super) fn script(steps: &[Vec<Word>]) -> String {
    let mut documents = Vec::new();
    let mut write = |part: &Part| match part {
        Part::Syntax(syntax) => (*syntax).to_owned(),
        Part::Text(text) if text.split('$').skip(1).any(starts_with_name) => {
            documents.push(here_document(text));
            format!("\"$BLIXT_TEXT_{}\"", documents.len())
        }
        Part::Text(text) => quote(text),
    };
    let steps = steps.iter().map(|step| {
        let words = step.iter().map(|word| word.0.iter().map(&mut write).collect::<String>());
        words.collect::<Vec<_>>().join(" ")
    });
    let steps = steps.collect::<Vec<_>>().join(" && ");
    if documents.is_empty() {
        return steps;
    }
    let mut script = READ_TEXT.to_owned();
    for (document, number) in documents.iter().zip(1..) {
        writeln!(script, "read_text {document}\nBLIXT_TEXT_{number}=$BLIXT_TEXT")
            .expect("a String grows");
    }
    script + &steps
}

/// Whether `text` starts with `(NAME)`, for a name that a container's variable may have.
fn starts_with_name(text: &str) -> bool {
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    text.strip_prefix('(').is_some_and(|it| {
        it.starts_with(is_in_name) && it.trim_start_matches(is_in_name).starts_with(')')
    })
}

fn quote(text: &str) -> String {
    if !text.is_empty()
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "_./:=@,+-".contains(it))
    {
        return text.to_owned();
    }
    let mut quoted = String::from('\'');
    for character in text.chars() {
        match character {
            '\'' => quoted.push_str(r"'\'"),
            // An empty pair of quotes keeps the kubelet from seeing `$$` or `$(`.
            '$' | '(' if quoted.ends_with('$') => quoted.push_str("''"),
            _ => {}
        }
        quoted.push(character);
    }
    quoted + "'"
}

fn here_document(text: &str) -> String {
    let mut end = String::from("BLIXT_END_OF_TEXT");
    while text.contains(&end) {
        end.push('_');
    }
    let (mut body, mut rest) = (String::new(), text);
    while let Some(start) = rest.find('$') {
        let after = rest[start..].trim_start_matches('$');
        let (before, dollars) = rest[..rest.len() - after.len()].split_at(start);
        body.extend([before, dollars]);
        // Dollars before a name are the kubelet's, so that `$$(NAME)` escapes as it does elsewhere.
        if !starts_with_name(after) {
            body.push_str(dollars);
        }
        rest = after;
    }
    format!("<<'{end}'\n{body}{rest}\n{end}")
}
