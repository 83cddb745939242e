/** A mock model provider that records its own bill, and the contract tests that every client must pass against it. */
@NullMarked
package dev.agentquota.contract;

import org.jspecify.annotations.NullMarked;
