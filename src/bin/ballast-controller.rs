fn main() -> std::process::ExitCode {
    ballast_controller::main()
}
