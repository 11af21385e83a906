fn main() -> std::process::ExitCode {
    redis_agent::cli::main()
}
