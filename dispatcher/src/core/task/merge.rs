//! Layers of defaults: a task over the flags, over a manifest's defaults, over the configuration.

use super::Task;

impl Task {
    /// Fills in from `weaker`: a single value of this task's wins, and lists add up.
    #[must_use]
    pub fn over(self, weaker: &Self) -> Self {
        // A URL is meant for one provider's key, so it must not be inherited by another provider.
        let (model, base_url) = if self.chooses_another_provider_than(weaker) {
            (self.model, self.base_url)
        } else {
            (self.model.or(weaker.model.clone()), self.base_url.or(weaker.base_url.clone()))
        };
        macro_rules! merged {
            (single: $($single:ident)*; lists: $($list:ident)*) => {
                Self {
                    $($single: self.$single.or_else(|| weaker.$single.clone()),)*
                    $($list: weaker.$list.iter().cloned().chain(self.$list).collect(),)*
                    model,
                    base_url,
                }
            };
        }
        merged! {
            single: id script code language goal input cwd adapter schema retries retry_delay cold
                timeout grace idle_timeout memory cpu_time processes max_output max_file max_disk
                max_result read watch sandbox max_calls description context with role max_turns max_tokens
                max_summary verify;
            lists: args env secret allow_read allow_write allow_socket allow_net ignore_denied
                allow_tool
        }
    }

    /// Whether `weaker` has a model, and this task names another provider or agent program.
    fn chooses_another_provider_than(&self, weaker: &Self) -> bool {
        let provider = |task: &Self| Some(task.model.as_ref()?.split('/').next()?.to_lowercase());
        let differs = match (self.with, weaker.with) {
            (Some(own), weaker) => Some(own) != weaker,
            (None, Some(_)) => false,
            (None, None) => self.model.is_some() && provider(self) != provider(weaker),
        };
        weaker.model.is_some() && differs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(stronger: &str, weaker: &str) -> Task {
        let parse = |json| serde_json::from_str::<Task>(json).unwrap();
        parse(stronger).over(&parse(weaker))
    }

    #[test]
    fn a_single_value_wins_and_lists_add_up() {
        let task = merged(r#"{"retries":1,"env":["B"]}"#, r#"{"retries":2,"id":"x","env":["A"]}"#);
        assert_eq!((task.retries, task.id.as_deref()), (Some(1), Some("x")));
        assert_eq!(task.env, ["A", "B"]);
    }

    #[test]
    fn a_url_is_inherited_only_by_its_own_provider() {
        let weaker = r#"{"model":"openai/a","base_url":"http://proxy"}"#;
        for (stronger, is_inherited) in [
            ("{}", true),
            (r#"{"model":"OpenAI/b"}"#, true),
            (r#"{"model":"anthropic/b"}"#, false),
            (r#"{"with":"claude"}"#, false),
        ] {
            assert_eq!(merged(stronger, weaker).base_url.is_some(), is_inherited, "{stronger}");
        }
    }
}
