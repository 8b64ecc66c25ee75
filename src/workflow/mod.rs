//! Durable workflows: task graphs, checkpoints and dialogues.
