/**
 * Converts each method's declaration into interceptors, once, and registers the quotas that it defines and requires.
 */
@Internal
@NullMarked
package dev.agentquota.aop.plan;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
