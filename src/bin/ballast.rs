fn main() -> std::process::ExitCode {
    ballast_cli::main()
}
