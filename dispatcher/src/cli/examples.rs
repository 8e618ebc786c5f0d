//! What `--help` shows after the options.

pub const OVERALL: &str = "\
Examples:
  dispatcher run check.py --warn 80
  dispatcher batch checks.toml --only-problems --output prometheus=checks.prom
  dispatcher agent --model openai/gpt-5 'Why did the last deploy fail? See logs/'
  dispatcher mcp --allow-write out

Exit codes: 0 healthy, 1 warning, 2 critical or failed, 3 unknown or bad usage.";

pub const RUN: &str = "\
Options go before SCRIPT: the words after it are the script's.

Examples:
  dispatcher run --timeout 10s check.py --warn 80
  dispatcher run --adapter exit --allow-net=db:5432 pg_isready -h db
  dispatcher run --allow-tool read_file --python 'import subagent; subagent.result({})'
  dispatcher run --host web1 --host web2 check.py";

pub const BATCH: &str = "\
Examples:
  dispatcher batch checks/ --only-problems --lock checks
  dispatcher batch gate.toml --fail-fast --output junit=gate.xml
  dispatcher batch probe.sh --each urls.txt --allow-net
  dispatcher batch checks.toml --hosts fleet.txt
  dispatcher batch big.jsonl --shard 2/8 >share-2.jsonl";

pub const AGENT: &str = "\
A goal has an --idle-timeout of 5m. Its tools are read_file, search and run, unless --allow-tool
names others. Code that it runs can use every grant.

Examples:
  dispatcher agent --model anthropic/claude-sonnet-4-5 'Which test is flaky, and why?'
  dispatcher agent --model ollama/qwen3 --context @notes.md --max-turns 10 'Check these notes'
  dispatcher agent --with codex --allow-write src --verify healthy.sh 'Fix the failing test'";

pub const SERVE: &str = r#"A task can only narrow these grants and limits, except that it picks its own timeout, up to
--max-timeout. A goal has that, or 30m.

Example:
  echo '{"jsonrpc":"2.0","id":1,"method":"run","params":{"code":"print({})"}}' | (cat; sleep 1) | dispatcher serve"#;

pub const MCP: &str = "\
A task can only narrow these grants and limits, except that it picks its own timeout, up to
--max-timeout. A goal has that, or 30m.

Examples:
  claude mcp add dispatcher -- dispatcher mcp
  dispatcher mcp --mcp-config servers.json --allow-tool 'github.get_*'";

pub const REPORT: &str = "\
Examples:
  dispatcher report share-*.jsonl
  dispatcher report outcomes.jsonl --format junit";
