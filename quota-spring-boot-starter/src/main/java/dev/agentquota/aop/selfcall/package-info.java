/** Analyzes a bean's class files to find calls on {@code this} that would bypass a quota. */
@Internal
@NullMarked
package dev.agentquota.aop.selfcall;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
