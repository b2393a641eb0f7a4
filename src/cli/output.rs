//! What the commands print. A reader that has left is no fault, and a full disk is.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use crate::types::text::printable;

static FAULT: OnceLock<io::Error> = OnceLock::new();

pub fn print(bytes: &[u8]) {
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => _ = FAULT.set(error),
        _ => {}
    }
}

/// Why some of the output was lost, if any was.
pub fn fault() -> Option<&'static io::Error> {
    FAULT.get()
}

pub fn say(line: impl Display) {
    print((printable(&line.to_string()) + "\n").as_bytes());
}

pub fn complain(error: impl Display) {
    tell("error", error);
}

pub fn warn(warning: impl Display) {
    tell("warning", warning);
}

fn tell(level: &str, text: impl Display) {
    let lines: Vec<String> = text.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "leanburn: {level}: {}", lines.join("\n"));
}

/// Lines up the rows' cells in columns.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| printable(cell)).collect();
        let _ = writeln!(table, "{}", cells.join("\t"));
    }
    let text = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
