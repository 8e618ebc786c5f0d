//! Who works on a goal: a model that the dispatcher asks, or an installed agent program.

use anyhow::Result;

use super::model::Model;
use super::programs::ProgramConfig;
use crate::core::task::GoalOptions;
use crate::resources::plan::ModelAccess;

/// A shorter key can only be a placeholder, and masking it would spoil ordinary text.
const MIN_KEY_BYTES: usize = 8;

pub enum Backend {
    Model(Model),
    Program(ProgramConfig),
}

impl Backend {
    /// It may read an agent program's configuration, and so may block.
    pub fn new(options: &GoalOptions) -> Result<Self> {
        let model = options.model.as_deref().unwrap_or_default();
        Ok(match options.with {
            Some(with) => Self::Program(ProgramConfig::new(with, options)?),
            None => Self::Model(Model::new(model, options.base_url.as_deref())?),
        })
    }

    /// What the goal's plan must mask, and must let it reach.
    pub fn access(&self) -> Result<ModelAccess> {
        let (key, host) = match self {
            Self::Model(model) => (&model.key, None),
            Self::Program(program) => (&program.key, Some(program.host()?)),
        };
        Ok(ModelAccess { key: key.clone().filter(|key| key.len() >= MIN_KEY_BYTES), host })
    }
}
