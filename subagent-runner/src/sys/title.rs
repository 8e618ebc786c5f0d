//! Rewriting what `ps` shows for this process.

use std::io;

use crate::tree::stat_field;

/// Overwrites the command line with `title`, cut to fit, so that other processes cannot read a
/// task's arguments there. Call it before starting any thread, and after the last use of
/// `std::env::args`.
pub fn replace_command_line(title: &str) -> io::Result<()> {
    const THREADS: usize = 20;
    const ARG_START: usize = 48;
    const ARG_END: usize = 49;
    let stat = std::fs::read("/proc/self/stat")?;
    let field = |number| stat_field::<usize>(&stat, number);
    let (Some(1), Some(start @ 1..), Some(end)) =
        (field(THREADS), field(ARG_START), field(ARG_END))
    else {
        return Err(io::Error::other("the command line cannot be rewritten now"));
    };
    let start_of_line = std::ptr::with_exposed_provenance_mut::<u8>(start);
    // SAFETY: the kernel put the arguments in this range of the initial stack, which stays mapped
    // and writable. Rust holds no reference into it, and there is no other thread to read it.
    let line = unsafe { std::slice::from_raw_parts_mut(start_of_line, end - start) };
    let kept = title.len().min(line.len().saturating_sub(1));
    line.fill(0);
    line[..kept].copy_from_slice(&title.as_bytes()[..kept]);
    Ok(())
}
