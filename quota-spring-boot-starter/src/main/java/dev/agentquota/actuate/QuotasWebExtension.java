package dev.agentquota.actuate;

import java.nio.charset.StandardCharsets;
import java.security.Principal;
import java.util.NoSuchElementException;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.actuate.endpoint.SecurityContext;
import org.springframework.boot.actuate.endpoint.annotation.DeleteOperation;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.annotation.Selector;
import org.springframework.boot.actuate.endpoint.annotation.WriteOperation;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.boot.actuate.endpoint.web.annotation.EndpointWebExtension;
import org.springframework.util.MimeType;
import org.springframework.util.MimeTypeUtils;

/**
 * The HTTP form of the endpoint. Boot hides the error message of a request that it rejects, so every parameter is an
 * optional string and failures are returned as responses. Boot also lets a body field or query parameter replace a
 * selector of the same name, so selector names end in {@code InPath}.
 */
@EndpointWebExtension(endpoint = QuotasEndpoint.class)
class QuotasWebExtension {
    private final QuotaOperations operations;

    QuotasWebExtension(QuotaOperations operations) {
        this.operations = operations;
    }

    @ReadOperation
    WebEndpointResponse<Object> quotas() {
        return respondWithBody(operations::readAllQuotas);
    }

    @ReadOperation
    WebEndpointResponse<Object> quota(@Selector String quotaInPath, @Nullable String key) {
        return respondWithBody(() -> operations.readQuotaOrKey(quotaInPath, key));
    }

    @WriteOperation
    WebEndpointResponse<Object> set(
            SecurityContext security,
            @Selector String quotaInPath,
            @Nullable String setting,
            @Nullable String value,
            @Nullable String ttl) {
        return respondWithBody(
                () -> operations.setOverride(getPrincipalName(security), quotaInPath, setting, value, ttl));
    }

    @DeleteOperation
    WebEndpointResponse<Object> unset(
            SecurityContext security, @Selector String quotaInPath, @Nullable String setting, @Nullable String all) {
        return respondWithBody(() -> operations.removeOverrides(getPrincipalName(security), quotaInPath, setting, all));
    }

    @DeleteOperation
    WebEndpointResponse<Object> reset(
            SecurityContext security,
            @Selector String quotaInPath,
            @Selector String resourceInPath,
            @Nullable String key,
            @Nullable String all) {
        return respondWithBody(
                () -> operations.resetState(getPrincipalName(security), quotaInPath, resourceInPath, key, all));
    }

    @ReadOperation(producesFrom = ReportFormat.class)
    WebEndpointResponse<Object> report(
            ReportFormat format,
            @Selector String quotaInPath,
            @Selector String resourceInPath,
            @Nullable String from,
            @Nullable String to,
            @Nullable String by,
            @Nullable String key,
            @Nullable String run,
            @Nullable String kind,
            @Nullable String order,
            @Nullable String after,
            @Nullable String limit) {
        boolean isCsv = format == ReportFormat.CSV;
        MimeType type = resourceInPath.equals("decisions")
                ? MimeTypeUtils.APPLICATION_JSON
                : isCsv
                        ? new MimeType(format.getProducedMimeType(), StandardCharsets.UTF_8)
                        : format.getProducedMimeType();
        return mapExceptions(() -> new WebEndpointResponse<>(
                switch (resourceInPath) {
                    case "spend" -> {
                        requireAbsent("[from, to, by, key]", run, kind, order, after, limit);
                        SpendReportWriter report = operations.createSpendReport(quotaInPath, from, to, by, key);
                        yield isCsv ? report.toCsvStream() : report.toJsonStream();
                    }
                    case "records" -> {
                        requireAbsent("[key, run, kind, from, to, order, after, limit]", by);
                        RecordsPageWriter page = operations.listRecords(
                                quotaInPath, new RecordsRequest(key, run, kind, from, to, order, after, limit));
                        yield isCsv ? page.toCsv() : page.toJsonBody();
                    }
                    case "decisions" -> {
                        requireAbsent("[key]", from, to, by, run, kind, order, after, limit);
                        yield operations.listDecisions(quotaInPath, key);
                    }
                    default -> throw createUnknownPathError("spend', 'records' or 'decisions", resourceInPath);
                },
                type));
    }

    /** All resources of one path length share an operation, and so its parameters. */
    private static void requireAbsent(String validNames, @Nullable String... otherArguments) {
        if (Stream.of(otherArguments).anyMatch(Objects::nonNull)) {
            throw new IllegalArgumentException(
                    "A parameter does not apply to this path. The parameters are " + validNames);
        }
    }

    @WriteOperation
    WebEndpointResponse<Object> writeAmount(
            SecurityContext security,
            @Selector String quotaInPath,
            @Selector String resourceInPath,
            @Nullable String key,
            @Nullable String amount,
            @Nullable String id) {
        return respondWithBody(() -> switch (resourceInPath) {
            case "credits" -> operations.addCredit(getPrincipalName(security), quotaInPath, key, amount, id);
            case "corrections" -> operations.correctSpend(getPrincipalName(security), quotaInPath, key, amount, id);
            default -> throw createUnknownPathError("credits' or 'corrections", resourceInPath);
        });
    }

    @ReadOperation
    WebEndpointResponse<Object> summary(
            @Selector String quotaInPath,
            @Selector String resourceInPath,
            @Selector String viewInPath,
            @Nullable String from,
            @Nullable String to,
            @Nullable String unit) {
        return respondWithBody(() -> {
            requirePathSegment("spend/summary", resourceInPath + "/" + viewInPath);
            return operations.createSpendSummary(quotaInPath, from, to, unit);
        });
    }

    /** Boot builds operation paths only from selectors, so a literal segment is a selector that is checked here. */
    private static void requirePathSegment(String expected, String actual) {
        if (!expected.equals(actual)) {
            throw createUnknownPathError(expected, actual);
        }
    }

    private static NoSuchElementException createUnknownPathError(String expected, String actual) {
        return new NoSuchElementException("A quota has no '" + actual + "'. The path ends in '" + expected + "'");
    }

    private static String getPrincipalName(SecurityContext security) {
        Principal principal = security.getPrincipal();
        return principal == null ? "anonymous" : principal.getName();
    }

    private static WebEndpointResponse<Object> respondWithBody(Supplier<OperationResponseBody> operation) {
        return mapExceptions(() -> new WebEndpointResponse<>(operation.get()));
    }

    private static WebEndpointResponse<Object> mapExceptions(Supplier<WebEndpointResponse<Object>> operation) {
        try {
            return operation.get();
        } catch (NoSuchElementException e) {
            return createErrorResponse(e, WebEndpointResponse.STATUS_NOT_FOUND);
        } catch (IllegalArgumentException e) {
            return createErrorResponse(e, WebEndpointResponse.STATUS_BAD_REQUEST);
        } catch (IllegalStateException e) {
            return createErrorResponse(e, WebEndpointResponse.STATUS_SERVICE_UNAVAILABLE);
        }
    }

    private static WebEndpointResponse<Object> createErrorResponse(Exception cause, int status) {
        return new EndpointResponses.ErrorResponse(String.valueOf(cause.getMessage())).withStatus(status);
    }
}
