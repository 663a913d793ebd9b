fn main() {
    println!("{}", acme_lib::VERSION);
}
