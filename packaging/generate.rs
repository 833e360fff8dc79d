//! `generate PREFIX` writes the man pages and the shells' completions, all from the definition of the command line.

use std::path::PathBuf;
use std::{fs, io};

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let prefix = PathBuf::from(std::env::args_os().nth(1).ok_or(io::Error::other("give a directory"))?);
    let made = |name| fs::create_dir_all(prefix.join(name)).map(|()| prefix.join(name));
    clap_mangen::generate_to(gpurun::command(), made("share/man/man1")?)?;
    for (shell, directory, file) in [
        (Shell::Bash, "share/bash-completion/completions", "gpurun"),
        (Shell::Zsh, "share/zsh/site-functions", "_gpurun"),
        (Shell::Fish, "share/fish/vendor_completions.d", "gpurun.fish"),
    ] {
        clap_complete::generate(
            shell,
            &mut gpurun::command(),
            "gpurun",
            &mut fs::File::create(made(directory)?.join(file))?,
        );
    }
    Ok(())
}
