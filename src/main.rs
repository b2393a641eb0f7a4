//! The `leanburn` command.

fn main() -> std::process::ExitCode {
    leanburn::unstable::main()
}
