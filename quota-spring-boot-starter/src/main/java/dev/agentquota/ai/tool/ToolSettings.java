package dev.agentquota.ai.tool;

import java.util.List;

/**
 * The schema of an entry of {@code agent-quota.tools}, which IDEs use for completion. Nothing is bound to it.
 *
 * @param quotas Quotas that each call pays.
 * @param cost Cost of a call beside its request, such as 0.005 usd.
 * @param maxRepeats Consecutive identical results that the same arguments may have in a run. The default is unlimited.
 */
public record ToolSettings(List<String> quotas, String cost, String maxRepeats) {}
