fn main() -> std::process::ExitCode {
    redis_agent::main()
}
