#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| subagent_dispatcher::fuzzing::plugin_output(data));
