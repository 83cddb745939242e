/**
 * Meters model objects: by replacing their HTTP client if its type is known, and otherwise by intercepting their calls.
 */
@Internal
@NullMarked
package dev.agentquota.ai.model;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
