/** Admission and usage tracking while the store is unavailable. */
@NullMarked
package dev.agentquota.store.remote.outage;

import org.jspecify.annotations.NullMarked;
