package com.example.slice;

import dev.agentquota.LoadSignal;
import dev.agentquota.annotation.RateLimited;
import org.springframework.stereotype.Component;
import org.springframework.stereotype.Service;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** The components of an application whose quotas depend on beans that a web slice excludes. */
final class ShopComponents {
    private ShopComponents() {}

    static final String SETTINGS = """
            agent-quota.quotas.api.total.rate=2/day sliding-window
            agent-quota.quotas.api.shed.signal=backlog
            agent-quota.rules[0].quota=api
            agent-quota.rules[0].path=/path-rule
            agent-quota.rules[1].quota=api
            agent-quota.rules[1].pointcut=execution(* com.example.slice.ShopComponents.Stock.count())
            """;

    @RestController
    static class ShopController implements Runnable {
        @GetMapping("/annotated")
        @RateLimited("2/day sliding-window")
        String handleAnnotated() {
            return "ok";
        }

        @GetMapping("/shared")
        @RateLimited(quota = "stock")
        String handleShared() {
            return "ok";
        }

        @GetMapping("/path-rule")
        String handlePathRule() {
            return "ok";
        }

        @Override
        public void run() {}
    }

    @Service
    static class Stock {
        @RateLimited(quota = "stock", value = "2/day sliding-window")
        public int count() {
            return 1;
        }
    }

    @Service
    static class OrderService {
        @RateLimited(quota = "defined-by-a-customizer", key = "@backlog.toString()")
        public void placeOrder() {}
    }

    @Component("backlog")
    static class BacklogSignal implements LoadSignal {
        @Override
        public double load() {
            return 0;
        }
    }
}
