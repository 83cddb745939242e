package dev.agentquota.actuate;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;

/**
 * Implements the endpoint's operations for HTTP and JMX. They throw {@link NoSuchElementException} for an unknown
 * quota, {@link IllegalArgumentException} for any other invalid request, and {@link IllegalStateException} if the store
 * is unreachable. An empty optional argument is treated as absent, because JMX consoles cannot send null.
 */
final class QuotaOperations {
    private final QuotaIntegration quotas;
    private final @Nullable QuotaMethodPostProcessor methods;

    QuotaOperations(Quotas quotas, @Nullable QuotaMethodPostProcessor methods) {
        this.quotas = QuotaIntegration.of(quotas);
        this.methods = methods;
    }

    EndpointResponses.AllQuotas readAllQuotas() {
        List<EndpointResponses.Quota> summaries = quotas.snapshots().stream()
                .map(quota -> EndpointResponses.Quota.ofSummary(quota, quotas))
                .toList();
        return new EndpointResponses.AllQuotas(StoreStatus.of(quotas.getStore()), summaries);
    }

    OperationResponseBody readQuotaOrKey(String selector, @Nullable String key) {
        String quota = resolveQuotaName(selector);
        return key == null || key.isEmpty()
                ? describeQuota(quota, null)
                : EndpointResponses.Key.of(quotas.snapshot(quota, key));
    }

    EndpointResponses.Quota setOverride(
            String author, String selector, @Nullable String setting, @Nullable String value, @Nullable String ttl) {
        String quota = resolveQuotaName(selector);
        if (setting == null || value == null) {
            throw new IllegalArgumentException("'" + (setting == null ? "setting" : "value")
                    + "' is missing. Send JSON such as {\"setting\":\"per-key.rate\",\"value\":\"40/min\"}");
        }
        Duration ttlDuration = ttl == null || ttl.isBlank() ? null : parseTtl(ttl);
        if (methods != null) {
            methods.checkOverride(quota, setting, value);
        }
        return quotas.callAsAuthor(
                author, () -> describeQuota(quota, List.of(quotas.set(quota, setting, value, ttlDuration))));
    }

    private static Duration parseTtl(String ttl) {
        Duration ttlDuration;
        try {
            ttlDuration = LimitGrammar.parseDuration(ttl);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException("Cannot read 'ttl': " + e.getMessage(), e);
        }
        if (ttlDuration.isZero()) {
            throw new IllegalArgumentException("'ttl' is zero. Leave it out for an override that stays");
        }
        return ttlDuration;
    }

    EndpointResponses.Quota removeOverrides(
            String author, String selector, @Nullable String setting, @Nullable String all) {
        String quota = resolveQuotaName(selector);
        List<String> settings = requireValueOrAll("setting", setting, all, "drop every override")
                .map(List::of)
                .orElseGet(() -> quotas.snapshot(quota).overrides().stream()
                        .map(QuotaSnapshot.Overridden::setting)
                        .toList());
        List<Quotas.Change> changes = new ArrayList<>();
        return quotas.callAsAuthor(author, () -> {
            settings.stream()
                    .distinct()
                    .forEach(path -> quotas.unset(quota, path).ifPresent(changes::add));
            return describeQuota(quota, changes);
        });
    }

    OperationResponseBody resetState(
            String author, String selector, String resetTarget, @Nullable String key, @Nullable String all) {
        String quota = resolveQuotaName(selector);
        return quotas.callAsAuthor(author, () -> {
            switch (resetTarget) {
                case "usage" ->
                    requireValueOrAll("key", key, all, "reset the total and every key")
                            .ifPresentOrElse(
                                    selectedKey -> quotas.resetUsage(quota, selectedKey),
                                    () -> quotas.resetAllUsage(quota));
                case "keys" -> {
                    if (key == null || key.isEmpty() || isPresent(all)) {
                        throw new IllegalArgumentException("Give the one 'key' to erase, and leave out 'all'");
                    }
                    quotas.eraseKey(quota, key);
                }
                case "adaptations" -> {
                    if (isPresent(key)) {
                        throw new IllegalArgumentException("Adaptations end for the whole quota. Leave out 'key'");
                    }
                    quotas.resetAdaptations(quota);
                }
                default ->
                    throw new NoSuchElementException("Cannot reset '" + resetTarget
                            + "'. Reset 'usage' or 'adaptations', or erase one of the 'keys'");
            }
            return readQuotaOrKey(quota, key);
        });
    }

    SpendReportWriter createSpendReport(
            String selector, @Nullable String from, @Nullable String to, @Nullable String by, @Nullable String key) {
        String quota = resolveQuotaName(selector);
        ReportRequest request = ReportRequest.parse(quotas.getCurrentDate(), from, to, by, key);
        return new SpendReportWriter(quotas, quota, request);
    }

    RecordsPageWriter listRecords(String selector, RecordsRequest request) {
        return new RecordsPageWriter(quotas.listUsage(resolveQuotaName(selector), request.toQuery()));
    }

    DecisionsResponse listDecisions(String selector, @Nullable String key) {
        String quota = resolveQuotaName(selector);
        if (key == null || key.isBlank()) {
            throw new IllegalArgumentException("'key' is missing. Add it to the query, as in decisions?key=acme");
        }
        return DecisionsResponse.of(
                quotas.listDecisions(quota, key), quotas.getTimeSource().wallClockLagMicros());
    }

    SpendSummary createSpendSummary(
            String selector, @Nullable String from, @Nullable String to, @Nullable String unit) {
        ReportRequest dateRange = ReportRequest.parse(quotas.getCurrentDate(), from, to, null, null);
        return SpendSummary.fromLedger(quotas, resolveQuotaName(selector), dateRange.from(), dateRange.to(), unit);
    }

    EndpointResponses.CreditResponse addCredit(
            String author, String selector, @Nullable String key, @Nullable String amount, @Nullable String id) {
        return writeAmount(
                author,
                selector,
                new AmountRequest(key, amount, id),
                quotas::credit,
                "{\"key\":\"acme\",\"amount\":\"20 usd\",\"id\":\"payment-8841\"}");
    }

    EndpointResponses.CreditResponse correctSpend(
            String author, String selector, @Nullable String key, @Nullable String amount, @Nullable String id) {
        return writeAmount(
                author,
                selector,
                new AmountRequest(key, amount, id),
                quotas::correctSpend,
                "{\"key\":\"acme\",\"amount\":\"-3.20 usd\",\"id\":\"ticket-77\"}");
    }

    private record AmountRequest(
            @Nullable String key,
            @Nullable String amount,
            @Nullable String id) {}

    private interface IdempotentWrite {
        boolean apply(String quota, String key, String amount, String id);
    }

    private EndpointResponses.CreditResponse writeAmount(
            String author, String selector, AmountRequest request, IdempotentWrite write, String example) {
        String quota = resolveQuotaName(selector);
        String key = requireParameter("key", request.key, example);
        return quotas.callAsAuthor(author, () -> {
            boolean applied = write.apply(
                    quota,
                    key,
                    requireParameter("amount", request.amount, example),
                    requireParameter("id", request.id, example));
            return new EndpointResponses.CreditResponse(
                    applied,
                    key,
                    EndpointResponses.Balance.of(quotas.snapshot(quota, key).balances()));
        });
    }

    private static String requireParameter(String name, @Nullable String value, String example) {
        if (value == null || value.isBlank()) {
            throw new IllegalArgumentException("'" + name + "' is missing. Send JSON such as " + example);
        }
        return value;
    }

    /** Returns {@code value}, or empty if {@code all} is {@code true}. Exactly one of the two must be given. */
    private static Optional<String> requireValueOrAll(
            String name, @Nullable String value, @Nullable String all, String allDescription) {
        boolean allRequested = all != null && Boolean.parseBoolean(all.strip());
        if (isPresent(value) == allRequested) {
            throw new IllegalArgumentException("Give either '" + name + "', or all=true to " + allDescription
                    + (allRequested ? ", not both" : ""));
        }
        return allRequested ? Optional.empty() : Optional.ofNullable(value);
    }

    private static boolean isPresent(@Nullable String argument) {
        return argument != null && !argument.isEmpty();
    }

    private EndpointResponses.Quota describeQuota(String quota, @Nullable List<Quotas.Change> changes) {
        return EndpointResponses.Quota.ofDetails(quotas.snapshot(quota), quotas, changes);
    }

    private String resolveQuotaName(String selector) {
        return QuotaPaths.resolveName(selector, quotas.names());
    }
}
