/** Utilities that the starter's packages share, and the annotation that marks internal API. */
@Internal
@NullMarked
package dev.agentquota.support;

import org.jspecify.annotations.NullMarked;
