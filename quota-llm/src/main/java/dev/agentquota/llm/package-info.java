/** Meters the requests of model clients. Start at {@link dev.agentquota.llm.ModelQuotas}. */
@NullMarked
package dev.agentquota.llm;

import org.jspecify.annotations.NullMarked;
