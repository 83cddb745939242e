/** Turns a tool loop's request into its final one. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.llm.internal.finalanswer;

import org.jspecify.annotations.NullMarked;
