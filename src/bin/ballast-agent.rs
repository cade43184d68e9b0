fn main() -> std::process::ExitCode {
    ballast_agent::main()
}
