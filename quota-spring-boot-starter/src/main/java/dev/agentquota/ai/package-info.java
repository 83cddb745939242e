/** Meters the application's model beans and chat clients according to the settings under {@code agent-quota.ai}. */
@NullMarked
package dev.agentquota.ai;

import org.jspecify.annotations.NullMarked;
