/** The providers' wire formats: recognizes model requests, and parses requests and the usage in responses. */
@NullMarked
package dev.agentquota.llm.internal.wire;

import org.jspecify.annotations.NullMarked;
