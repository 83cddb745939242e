/** Per-key settings from application sources: lookup, caching and cluster-wide reloads. */
@NullMarked
package dev.agentquota.internal.keys;

import org.jspecify.annotations.NullMarked;
