/** The export format, which is the same for every store. */
@NullMarked
package dev.agentquota.internal.export;

import org.jspecify.annotations.NullMarked;
