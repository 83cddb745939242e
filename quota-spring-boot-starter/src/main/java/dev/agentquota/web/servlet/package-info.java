/** Refusals, path rules and the limit on blocked threads in a servlet container. */
@Internal
@NullMarked
package dev.agentquota.web.servlet;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
