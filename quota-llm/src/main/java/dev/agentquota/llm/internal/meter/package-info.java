/**
 * Admits each attempt of a request on its quotas and settles it according to its outcome. Every adapter is a thin layer
 * over this package.
 */
@NullMarked
package dev.agentquota.llm.internal.meter;

import org.jspecify.annotations.NullMarked;
