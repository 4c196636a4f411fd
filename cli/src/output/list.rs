//! Lists that are printed as they arrive, so that their length costs no memory.

use std::marker::PhantomData;

use serde::Serialize;

use super::{
    Format, OutputError,
    text::{self, Rows},
    write,
};

/// How many records are held back, to align their columns and to save system calls.
const BATCH: usize = 1_000;

/// A result with a form for people beside its serialized one.
pub(crate) trait Record: Serialize {
    /// The column titles of a list of these, if it is a table.
    const HEADER: &[&str] = &[];

    /// Writes the form for people.
    fn write(&self, rows: &mut Rows);
}

/// A table, a JSON array or a YAML sequence.
pub(crate) struct List<T> {
    format: Format,
    count: usize,
    rows: Rows,
    serialized: String,
    records: PhantomData<T>,
}

impl<T: Record> List<T> {
    pub(crate) fn new(format: Format) -> Self {
        let (rows, serialized) = Default::default();
        Self { format, count: 0, rows, serialized, records: PhantomData }
    }

    /// Prints a list that is complete already.
    pub(crate) fn print(format: Format, records: &[T]) -> Result<(), OutputError> {
        let mut list = Self::new(format);
        records.iter().try_for_each(|record| list.push(record))?;
        list.finish()
    }

    pub(crate) fn push(&mut self, record: &T) -> Result<(), OutputError> {
        let first = self.count == 0;
        match self.format {
            Format::Table => {
                match (T::HEADER, first) {
                    ([], false) => self.rows.blank(),
                    ([_, ..], true) => self.rows.row(T::HEADER),
                    _ => {}
                }
                record.write(&mut self.rows);
            }
            Format::Json => {
                self.serialized += if first { "[\n" } else { ",\n" };
                self.serialized += &text::json(serde_json::to_string(record));
            }
            Format::Yaml => self.serialized += &text::yaml(&[record]),
        }
        self.count += 1;
        if self.count.is_multiple_of(BATCH) { self.flush() } else { Ok(()) }
    }

    /// Ends the list, so that it is well formed even if some agents gave no answer.
    pub(crate) fn finish(mut self) -> Result<(), OutputError> {
        self.serialized += match (self.format, self.count) {
            (Format::Json | Format::Yaml, 0) => "[]\n",
            (Format::Json, _) => "\n]\n",
            _ => "",
        };
        if self.format == Format::Table && self.count == 0 && !T::HEADER.is_empty() {
            self.rows.row(T::HEADER);
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<(), OutputError> {
        write(&self.rows.take_aligned())?;
        write(&std::mem::take(&mut self.serialized))
    }
}
