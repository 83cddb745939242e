/** The file store, which persists one process's budgets, credits, ledger and overrides in a directory. */
@NullMarked
package dev.agentquota.store.file;

import org.jspecify.annotations.NullMarked;
