#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| subagent_dispatcher::fuzzing::call_lines(data));
