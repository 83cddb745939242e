/** The annotations and pointcut rules that are declared on a bean's methods. It does not depend on call-time code. */
@Internal
@NullMarked
package dev.agentquota.aop.model;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
