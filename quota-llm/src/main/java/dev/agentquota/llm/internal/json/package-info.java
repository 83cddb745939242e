/** Extracts selected values from chunked JSON without buffering the document. */
@NullMarked
package dev.agentquota.llm.internal.json;

import org.jspecify.annotations.NullMarked;
