/** Applies annotations and pointcut rules to the beans of a context by wiring the subpackages together. */
@Internal
@NullMarked
package dev.agentquota.aop;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
