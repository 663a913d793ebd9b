fn main() -> std::io::Result<()> {
    muster_executor::serve()
}
