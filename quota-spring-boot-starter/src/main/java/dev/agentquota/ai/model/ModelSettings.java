package dev.agentquota.ai.model;

import java.util.List;

/**
 * The schema of an entry of {@code agent-quota.ai.models}, which IDEs use for completion. Nothing is bound to it.
 *
 * @param quotas Quotas that each request to this model also pays.
 * @param pricedAs Model whose price applies to this one.
 * @param alternatives Routes to use when this model is full or unavailable, in order of preference.
 */
public record ModelSettings(List<String> quotas, String pricedAs, List<AlternativeSettings> alternatives) {
    /**
     * The schema of one alternative.
     *
     * @param name Name in logs and errors.
     * @param model Model to request instead.
     * @param baseUrl Base URL to send the request to instead.
     * @param apiKey API key to send instead.
     * @param credentials Name of the bean that supplies the credentials.
     * @param quotas Quotas that a request on this route pays.
     * @param afterWaiting How long a request waits before it may use this route, such as 3s.
     * @param whenSpent Spent part of a budget from which this route is preferred, such as 80%.
     */
    public record AlternativeSettings(
            String name,
            String model,
            String baseUrl,
            String apiKey,
            String credentials,
            List<String> quotas,
            String afterWaiting,
            String whenSpent) {}
}
