/** The Actuator endpoint, the dashboard, meters and observations. */
@NullMarked
package dev.agentquota.actuate;

import org.jspecify.annotations.NullMarked;
