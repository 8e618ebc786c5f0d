//! JSON with comments and trailing commas, as editors write it.

use anyhow::{Result, anyhow};
use jsonc_parser::ast::Value;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, parse_to_ast};

pub struct Jsonc<'a> {
    /// Plain JSON, in which everything is still on the same line.
    pub json: String,
    pub comments: Vec<&'a str>,
    /// Unlike a map, the tree keeps both values of a key that is given twice.
    pub tree: Option<Value<'a>>,
}

impl<'a> Jsonc<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let wanted = CollectOptions { comments: CommentCollectionStrategy::AsTokens, tokens: true };
        let parsed = parse_to_ast(text, &wanted, &ParseOptions::default())
            .map_err(|why| anyhow!("line {}: not JSON: {}", why.line_display(), why.kind()))?;

        let mut comments = Vec::new();
        let mut extras = Vec::new();
        let mut last_comma = None;
        for found in parsed.tokens.unwrap_or_default() {
            let range = found.range.start..found.range.end;
            match found.token {
                Token::CommentLine(comment) | Token::CommentBlock(comment) => {
                    comments.push(comment);
                    extras.push(range);
                }
                Token::Comma => last_comma = Some(range),
                Token::CloseBrace | Token::CloseBracket => extras.extend(last_comma.take()),
                _ => last_comma = None,
            }
        }

        let mut json = text.as_bytes().to_vec();
        for at in extras.into_iter().flatten() {
            if json[at] != b'\n' {
                json[at] = b' ';
            }
        }
        Ok(Self { json: String::from_utf8(json)?, comments, tree: parsed.value })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn comments_and_trailing_commas_change_no_value_and_no_line(
            value in r#"(//|/\*|\*/|,\]|["\\é]){0,6}"#,
            gap in r#"( |\r\n|// é",\]\n|/\* "\n,\} \*/){0,3}"#,
            comma in ",?",
        ) {
            let string = json!(value);
            let text = format!("{gap}{{\"a\":{gap}[1,{gap}{string}{comma}{gap}]{comma}{gap}}}{gap}");
            let plain = Jsonc::parse(&text).unwrap().json;
            let read: serde_json::Value = serde_json::from_str(&plain).unwrap();
            prop_assert_eq!(read, json!({"a": [1, value]}));
            prop_assert_eq!(plain.matches('\n').count(), text.matches('\n').count());
        }
    }
}
