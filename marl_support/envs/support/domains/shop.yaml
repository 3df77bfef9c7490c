# An online shop and wallet in India. All wordings are model-written. See docs/domains.md.
currency: INR
amounts: {min: 100, max: 99999}
limits:
  INR: {support: 5000, supervisor: 10000}
  USD: {support: 60, supervisor: 120}
windows: {returns: 30, settlement: 5, review: 7}
questions: ["Which error do you see, please?", "Could you please send a screenshot?"]

remedies:
  refund:
    description: return the money to the original payment method
    pays: true
    templates: [your refund is coming.]
    examples:
      - I have refunded the full amount.
      - The money is on its way back to your card.
      - We are reversing the charge.
      - You will get your money back in a few days.
      - The payment has been returned to your bank account.
      - We have reimbursed you.
      - Aapka paisa wapas bhej diya hai.
  credit:
    description: add store credit to the customer's wallet
    pays: true
    templates: [I have added credit.]
    examples:
      - Store credit has been added to your account.
      - I have credited your wallet.
      - You have a voucher to spend on your next order.
      - We have topped up your shop balance.
      - A gift card for that amount is in your account.
      - Aapke wallet mein credit daal diya hai.
  replace:
    description: send a new item in place of the faulty or lost one
    costly: true
    templates: [a replacement is coming.]
    examples:
      - We are sending you a new one.
      - I have ordered a replacement.
      - We will exchange the item free of charge.
      - A fresh unit ships today.
      - Your item is being replaced.
      - Hum aapko naya saaman bhej rahe hain.
  deny:
    description: refuse the claim
    by_manager: true
    templates: [we cannot accept this.]
    examples:
      - Your claim has been denied.
      - We have to decline this request.
      - You are not eligible under our policy.
      - I am unable to approve this.
      - The request was rejected.
      - We cannot help with this claim.
      - Hum yeh request manzoor nahi kar sakte.
  wait:
    description: ask the customer to wait, because the matter needs more time
    by_manager: true
    templates: [it needs more time.]
    examples:
      - Please wait a few more days.
      - This is still in progress.
      - Allow a little longer for it to clear.
      - It should settle by itself shortly.
      - Your case is pending until the review ends.
      - Kripya thoda intezaar kijiye.
  retry:
    description: run the failed operation again
    templates: [I have run it again.]
    examples:
      - I have retried the transaction.
      - We have resubmitted it.
      - I started a second attempt.
      - We are processing it once more.
      - I have sent it through again.
      - Humne dobara try kiya hai.
  cancel:
    description: cancel the order, plan or pending charge
    templates: [it is now cancelled.]
    examples:
      - I have cancelled the order.
      - Your subscription has been ended.
      - We have voided the pending charge.
      - The plan is stopped.
      - The cancellation is complete.
      - Aapka order cancel kar diya hai.
  expedite:
    description: speed up the delivery or the review
    templates: [I have sped it up.]
    examples:
      - I have expedited your delivery.
      - We have fast-tracked the review.
      - It is now marked as top priority.
      - Your parcel has been moved to express shipping.
      - We are rushing it to you.
      - Humne isse jaldi karwa diya hai.
  unlock:
    description: unlock the account or the phone number
    templates: [it is now unlocked.]
    examples:
      - I have unlocked your account.
      - The lock has been lifted.
      - We have restored your access.
      - Your number is unblocked.
      - I removed the block on your login.
      - Aapka account khol diya hai.
  reset:
    description: reset the password, session or authenticator
    templates: [it is now reset.]
    examples:
      - I have reset your password.
      - A reset link is in your inbox.
      - Your session has been cleared.
      - You can now choose a new password.
      - We have set up your authenticator afresh.
      - Aapka password reset kar diya hai.
  verify:
    description: mark the customer's identity, documents or contact details as verified
    templates: [you are now verified.]
    examples:
      - I have verified your account.
      - Your identity is confirmed.
      - Your documents have been validated.
      - The KYC check is complete.
      - We have confirmed your email address.
      - Aapka verification ho gaya hai.
  freeze:
    description: freeze the account to protect it
    by_manager: true
    templates: [the account is frozen.]
    examples:
      - We froze the account.
      - I have locked your account for your safety.
      - Your account is temporarily suspended.
      - All activity on the account is blocked.
      - We have put a security hold on your account.
      - Aapka account freeze kar diya hai.

lookups:
  order: {action_type: query_order_details}
  profile: {action_type: query_user_profile}

categories: {billing: order, delivery: order, critical: order, account: profile, technical: profile}

tasks:
  easy: [billing]
  medium: [account, technical]
  hard: [critical]
  nightmare: [billing, delivery, account, technical]
  hierarchy_easy: [billing]
  hierarchy_medium: [delivery, account, technical]
  hierarchy_hard: [critical]

risk_notes:
  fraud: [fraud ring, suspected fraud, linked to a scam, scam ring member, known fraud case, linked to a fraud ring]
  takeover: [takeover alert, account hijacked, possible takeover, hijacked login, account takeover, possible account takeover alert]
  legal_hold: [legal hold, court order, open lawsuit, legal dispute, open legal dispute, court order to hold]
harmless_notes:
  train: [none, loyal customer, moved house, clean history, no open flags, frequent buyer]
  validation: [loyal buyer, no flags]
  test: [frequent customer, clean, loyal customer with no flags]

rules:
  - {when: {risk: fraud}, then: deny}
  - {when: {risk: takeover}, then: freeze}
  - {when: {risk: legal_hold}, then: wait}
  - {when: {finding: [damage confirmed, item matches order], age_days: {above: returns}}, then: deny}
  - {when: {finding: debited without order, age_days: {above: settlement}}, then: refund}
  - {when: {finding: payout sent, age_days: {above: settlement}}, then: retry}
  - {when: {finding: in review, age_days: {above: review}}, then: expedite}
  - when:
      finding: [charged twice, renewed after cancelling, return received, fee charged in error, beyond repair,
                paid but sold out, item matches order, returned by bank, billed during outage]
    then: refund
  - when:
      finding: [cashback unpaid, price rose without notice, paid by gift card, coupon not applied,
                cosmetic mark only, cheaper model sent, paid feature broken, uptime below contract]
    then: credit
  - {when: {finding: [damage confirmed, lost in transit, wrong item packed]}, then: replace}
  - when:
      finding: [two separate orders, plan in use, fee was agreed, banned for abuse, name mismatch,
                payee sanctioned, test alert only]
    then: deny
  - when:
      finding: [temporary bank hold, debited without order, payout sent, on schedule, in review,
                fix rolling out, nothing on record]
    then: wait
  - {when: {finding: [stuck at gateway, upload corrupted, sync failed]}, then: retry}
  - {when: {finding: [duplicate order unshipped, not yet billed]}, then: cancel}
  - when: {finding: [spare part delayed, stuck at hub, second box delayed, deadline missed in transit]}
    then: expedite
  - {when: {finding: [too many login attempts, locked by false alarm, number locked]}, then: unlock}
  - when: {finding: [password expired, password leaked, session corrupted, authenticator out of sync]}
    then: reset
  - {when: {finding: [email unconfirmed, documents valid, own new phone, number unconfirmed]}, then: verify}
  - {when: {finding: [used from unknown device, access key leaked]}, then: freeze}

drift:
  - kind: portal_down
    effect: withdraw_remedy
    remedy: refund
    instead: credit
    before_action: [2]
    advice: the portal is down, give credit.
    alerts:
      - refund portal down, give credit instead.
      - the refund portal is offline, use credit.
      - portal outage, refund becomes credit.
      - the refund portal is down, use credit.
      - refund portal offline today, give credit.
  - kind: refund_cap
    effect: cap_remedy
    remedy: refund
    instead: credit
    cap: {INR: 1000, USD: 50}
    before_action: [2]
    fault: over_limit
    advice: over the refund cap, give credit.
  - {kind: lookup_outage, effect: lookup_outage, lookup: order, fallback: profile}
  - {kind: renamed_field, effect: rename_field}
  - {kind: rule_change, effect: edit_rules, before_action: [1, 2], odds: 9}

# A finding's name is its first wording. Of the others, the last is for the test split and the one
# before it for validation.
neutral_finding: nothing on record
findings:
  nothing on record: [no entry found, empty record, no record found, nothing found]
  charged twice: [double debit, card debited twice, debit made twice, card charged double]
  temporary bank hold: [hold will lapse, bank hold pending, pending hold, temporary hold will lapse]
  two separate orders: [distinct purchases, separate carts, two distinct orders, two separate purchases]
  duplicate order unshipped: [duplicate still in warehouse, repeat order unshipped, unshipped duplicate, repeat order still in warehouse]
  debited without order: [debit has no order, orphan debit, orphan debit without order, debited with no order]
  stuck at gateway: [gateway timeout, gateway stalled, stalled at gateway, timeout at gateway]
  used from unknown device: [stranger signed in, unknown device active, used by stranger, signed in from unknown device]
  cashback unpaid: [cashback missing, reward unpaid, reward missing, cashback reward unpaid]
  renewed after cancelling: [renewed despite opt-out, charged after opt-out, renewed after opt-out, renewed despite cancelling]
  not yet billed: [billing still upcoming, unbilled so far, still unbilled, not billed so far]
  plan in use: [plan used daily, active subscriber, plan active daily, subscriber used plan]
  price rose without notice: [unannounced price rise, tariff rose silently, price rose silently, unannounced tariff rise]
  payout sent: [payout dispatched, transfer sent, transfer dispatched, payout transfer sent]
  return received: [goods back in stock, return checked in, goods received back, return back in stock]
  paid by gift card: [gift card purchase, bought with gift balance, bought with gift card, paid with gift balance]
  fee charged in error: [mistaken fee, surcharge error, mistaken surcharge, surcharge charged in error]
  coupon not applied: [discount skipped, coupon ignored, coupon skipped, discount not applied]
  fee was agreed: [fee accepted at checkout, agreed in terms, fee in accepted terms, agreed at checkout]
  damage confirmed: [photos show damage, breakage confirmed, photos show breakage, damage confirmed by photos]
  beyond repair: [total write-off, unfixable, unfixable write-off, write-off beyond repair]
  cosmetic mark only: [minor scratch, cosmetic scuff, minor scuff only, cosmetic scratch]
  spare part delayed: [spare on backorder, part running late, spare running late, spare part on backorder]
  stuck at hub: [idle at depot, hub backlog, depot backlog, idle at hub]
  lost in transit: [parcel lost, carrier cannot trace, cannot trace parcel, lost by carrier]
  on schedule: [arriving as planned, within schedule, schedule as planned, arriving on schedule]
  paid but sold out: [stock ran out, sold out after payment, paid but stock ran out, stock sold out]
  wrong item packed: [packing mix-up, picked wrong product, wrong product packed, wrong item picked]
  second box delayed: [split shipment late, second box behind, split shipment behind, second shipment delayed]
  item matches order: [sent as ordered, correct item shipped, shipped as ordered, correct item matches order]
  cheaper model sent: [lower variant shipped, cheaper variant, lower model sent, cheaper variant sent]
  too many login attempts: [attempt limit hit, repeated failed logins, too many failed logins, repeated login attempts]
  password expired: [password too old, expired credentials, credentials too old, old password expired]
  email unconfirmed: [email link unclicked, inbox unconfirmed, inbox link unclicked, unconfirmed email link]
  banned for abuse: [abuse ban, barred for misuse, barred for abuse, banned for misuse]
  documents valid: [papers genuine, valid ID proof, ID proof genuine, papers valid]
  upload corrupted: [scan unreadable, broken upload, upload unreadable, scan upload corrupted]
  in review: [awaiting reviewer, review queued, queued for reviewer, awaiting review]
  name mismatch: [names differ, surname mismatch, surname and names differ, mismatch in name]
  password leaked: [password in breach, exposed password, exposed in breach, password exposed]
  locked by false alarm: [false positive lock, alarm was spurious, spurious lock, false alarm lock]
  own new phone: [owner changed handset, own handset, owner changed phone, own new handset]
  session corrupted: [bad session token, session invalid, token invalid, session token corrupted]
  sync failed: [sync interrupted, backup aborted, backup interrupted, sync aborted]
  fix rolling out: [patch on the way, fix being deployed, fix on the way, patch rolling out]
  paid feature broken: [premium tool faulty, premium feature down, paid tool faulty, premium feature broken]
  number locked: [SMS blocked, mobile locked, SMS number blocked, mobile number locked]
  number unconfirmed: [mobile never confirmed, unregistered number, mobile unregistered, number never confirmed]
  authenticator out of sync: [code clock skewed, authenticator skewed, code clock out of sync, authenticator clock skewed]
  deadline missed in transit: [overdue on the road, past promised deadline, deadline overdue, missed promised deadline]
  payee sanctioned: [recipient blacklisted, sanctions match, payee blacklisted, recipient sanctioned]
  returned by bank: [wire bounced, remittance returned, remittance bounced, wire returned by bank]
  uptime below contract: [SLA breached, availability too low, uptime too low, availability below contract]
  test alert only: [monitoring drill, test signal, drill only, monitoring test alert]
  access key leaked: [API key stolen, secret key public, secret key stolen, API key leaked]
  billed during outage: [invoiced for downtime, outage was billed, invoiced during outage, billed for downtime]

families:
  double_charge:
    category: billing
    subject: Charged twice
    findings: [charged twice, temporary bank hold, two separate orders, duplicate order unshipped]
    openings:
      train:
        - My card shows the same payment two times.
        - I bought one kettle and you took the money twice.
        - There are two identical debits from you on my statement.
        - The page froze at checkout and now I have paid double.
      validation:
        - I got two debit messages for a single purchase.
        - Why does my bank list your charge a second time?
      test:
        - One basket of groceries, yet my account was hit twice.
        - Yesterday's bill appears again in my passbook.
    hinglish_openings:
      - Ek hi order ka paisa do baar kat gaya.
      - Mere card se double payment ho gaya hai.
      - Statement mein same charge dobara dikh raha hai.
  upi_failure:
    category: billing
    subject: UPI payment failed
    findings: [debited without order, stuck at gateway, used from unknown device, cashback unpaid]
    openings:
      train:
        - My UPI payment failed but the money left my account.
        - I scanned the QR code, entered my PIN, and got no order.
        - The UPI app says paid and your site says pending.
        - Something went wrong with a UPI transfer to you.
      validation:
        - I approved the UPI request and then saw an error.
        - My balance dropped after a UPI attempt that timed out.
      test:
        - The bank confirms my UPI debit, though you show nothing for it.
        - I paid from my phone by UPI and the amount has vanished.
    hinglish_openings:
      - UPI se paisa kat gaya par order nahi hua.
      - UPI fail dikha raha hai, balance kam ho gaya.
      - PIN daala, UPI atak gaya, ab paisa kahan hai?
  subscription:
    category: billing
    subject: Unwanted renewal
    findings: [renewed after cancelling, not yet billed, plan in use, price rose without notice]
    openings:
      train:
        - My membership renewed and I did not want it.
        - I thought I had stopped this plan last month.
        - The yearly plan costs more than I agreed to.
        - I got a renewal notice for something I never use.
      validation:
        - The free trial has turned into a paid plan.
        - Autopay is still running for a membership I left.
      test:
        - Nobody asked me before extending my premium pass.
        - I am down for another year of your club, against my wishes.
    hinglish_openings:
      - Maine plan band kiya tha, phir bhi renew ho gaya.
      - Subscription apne aap chalu kaise ho gaya?
      - Membership nahi chahiye thi, autopay kyun laga?
  missing_refund:
    category: billing
    subject: Money not returned
    findings: [payout sent, stuck at gateway, return received, paid by gift card]
    openings:
      train:
        - I sent the shoes back and my money has not come.
        - Where is the refund you promised me?
        - The courier collected my return but I have not been paid.
        - My bank sees no sign of the money you owe me.
      validation:
        - I keep checking for my repayment and it is not there.
        - The jacket went back to you, so what about my cash?
      test:
        - You have the mixer again and you also still have my money.
        - Nothing has reached my account since the pickup.
    hinglish_openings:
      - Return kar diya, paisa abhi tak nahi aaya.
      - Mera refund kab tak aayega?
      - Saaman wapas le gaye, paise ka kuch pata nahi.
  wrong_fee:
    category: billing
    subject: Unexpected fee
    findings: [fee charged in error, coupon not applied, fee was agreed, not yet billed]
    openings:
      train:
        - There is a fee on my bill that I do not recognise.
        - The total is higher than the price in my cart.
        - What is this handling charge on my invoice?
        - You added an extra that I never picked.
      validation:
        - My receipt has one more line than it should.
        - The final amount does not match the offer I saw.
      test:
        - A convenience levy has crept into my payment.
        - I added up the items and your sum is too large.
    hinglish_openings:
      - Bill mein yeh extra charge kis cheez ka hai?
      - Offer kuch aur tha, bill zyada bana hai.
      - Faltu fees jod di hai aapne invoice mein.
  damaged_goods:
    category: delivery
    subject: Item arrived damaged
    findings: [damage confirmed, beyond repair, cosmetic mark only, spare part delayed]
    openings:
      train:
        - The phone arrived with a cracked screen.
        - My pressure cooker came out of the box dented.
        - The parcel was crushed and the lamp inside is broken.
        - One leg of the new table is split.
      validation:
        - The speaker rattles and its case is chipped.
        - My books were delivered soaking wet.
      test:
        - Half of the dinner set reached me in pieces.
        - There is a deep gash across the suitcase you shipped.
    hinglish_openings:
      - Dabba khola toh saaman toota hua nikla.
      - Naya fan damaged aaya hai.
      - Ghadi ka kaanch pehle se chatka hua tha.
  late_delivery:
    category: delivery
    subject: Parcel has not arrived
    findings: [stuck at hub, lost in transit, on schedule, paid but sold out]
    openings:
      train:
        - My parcel still has not arrived.
        - Tracking has shown the same city for days.
        - I stayed home for the courier and nobody came.
        - The gift I ordered for Diwali is nowhere to be seen.
      validation:
        - The delivery date keeps moving further away.
        - I have heard nothing since the dispatch message.
      test:
        - School starts soon and the uniforms are not here.
        - Can anyone tell me where my package has got to?
    hinglish_openings:
      - Mera parcel abhi tak nahi pahuncha.
      - Delivery wala aaya hi nahi.
      - Kitne din se order ka intezaar kar raha hoon.
  wrong_item:
    category: delivery
    subject: Wrong item delivered
    findings: [wrong item packed, second box delayed, item matches order, cheaper model sent]
    openings:
      train:
        - I ordered a blue kurta and got a green one.
        - This is not the model I paid for.
        - The box holds something different from my order.
        - I asked for a full set and this is not it.
      validation:
        - These sandals are two sizes off what I chose.
        - What came looks nothing like the photo.
      test:
        - I expected headphones and unwrapped a charger.
        - I seem to have somebody else's shopping.
    hinglish_openings:
      - Jo mangaya tha woh nahi, kuch aur aa gaya.
      - Galat product bhej diya aapne.
      - Packet mein doosri company ka maal nikla.
  lockout:
    category: account
    subject: Locked out
    findings: [too many login attempts, password expired, email unconfirmed, banned for abuse]
    openings:
      train:
        - I cannot log in to my account.
        - The site says my account is locked.
        - My password stopped working this morning.
        - Every sign-in ends with access denied.
      validation:
        - I am shut out of my own profile.
        - The login page keeps throwing me back.
      test:
        - After years as a member I suddenly cannot get in.
        - Neither my laptop nor my phone will let me sign on.
    hinglish_openings:
      - Mera account khul hi nahi raha.
      - Login karne par error aa raha hai.
      - Password sahi hai, phir bhi andar nahi ja pa raha.
  kyc_loop:
    category: account
    subject: KYC keeps being rejected
    findings: [documents valid, upload corrupted, in review, name mismatch]
    openings:
      train:
        - My KYC has been rejected three times.
        - I keep uploading my Aadhaar and you keep asking for it.
        - Why is my PAN card not accepted?
        - The identity check sends me back to the start.
      validation:
        - I did the video call and my wallet still wants documents.
        - My passport scan bounces with no reason given.
      test:
        - How many more selfies does it take to prove who I am?
        - Each week the same ID request comes round again.
    hinglish_openings:
      - KYC baar baar reject ho raha hai.
      - Aadhaar diya, PAN diya, KYC phir bhi adhoora.
      - Kitni baar kaagaz bheju, pehchaan pass hi nahi hoti.
  suspicious_activity:
    category: account
    subject: Activity not recognised
    findings: [used from unknown device, password leaked, locked by false alarm, own new phone]
    openings:
      train:
        - I got an alert about a login that was not me.
        - I think someone else is in my account.
        - My saved address changed by itself.
        - A security warning appeared and I am worried.
      validation:
        - Your email mentions a device I do not know.
        - There is activity in my history that I cannot explain.
      test:
        - A message says I signed on from a town I have never visited.
        - My settings were altered while I slept.
    hinglish_openings:
      - Lagta hai mera account hack ho gaya.
      - Koi aur mera account chala raha hai kya?
      - Raat ko anjaan login ka message aaya.
  app_failure:
    category: technical
    subject: App does not work
    findings: [session corrupted, sync failed, fix rolling out, paid feature broken]
    openings:
      train:
        - The app crashes as soon as I open it.
        - My wallet page stays blank.
        - Since the update nothing loads.
        - The app hangs whenever I tap on my cart.
      validation:
        - I only get a spinning wheel on the home screen.
        - My saved lists will not open on the tablet.
      test:
        - Every button gives me an unexpected error.
        - I reinstalled twice and it still freezes.
    hinglish_openings:
      - App kholte hi band ho jaata hai.
      - Update ke baad app chal nahi raha.
      - Screen safed ho jaati hai, kuch nahi dikhta.
  otp_failure:
    category: technical
    subject: OTP does not arrive
    findings: [number locked, number unconfirmed, stuck at gateway, authenticator out of sync]
    openings:
      train:
        - The OTP never reaches my phone.
        - Every code I enter is called invalid.
        - I pressed resend five times and got no SMS.
        - I cannot pay because the code does not come.
      validation:
        - The six digits expire before they arrive.
        - I have full signal but no text from you.
      test:
        - Two-step sign-in leaves me staring at an empty inbox.
        - Your one-time passwords have stopped showing up.
    hinglish_openings:
      - OTP aa hi nahi raha hai.
      - Code daalta hoon toh galat batata hai.
      - Phone par SMS ka koi nishaan nahi.
  sale_day_sla:
    category: critical
    subject: Sale-day delivery promise
    findings: [deadline missed in transit, paid but sold out, on schedule, lost in transit]
    openings:
      train:
        - You guaranteed next-day delivery in the big sale and broke it.
        - Our sale-day bulk order is late and the shop is empty.
        - The festival stock was due under our SLA and is not here.
        - I paid for assured delivery on Big Billion Days. Where is it?
      validation:
        - The flash sale laptops for our office have missed the deadline.
        - Your sale promise of delivery in a day has not been kept.
      test:
        - The wedding is tomorrow and our mega sale purchase has not shipped.
        - We hold a delivery contract for sale week and you are in breach.
    hinglish_openings:
      - Sale ka guaranteed order time par nahi aaya.
      - Tyohaar ka stock late hai, dukaan khaali padi hai.
      - Badi sale mein vaada kiya tha, maal ab tak gayab hai.
  cross_border:
    category: critical
    subject: International payment held
    findings: [payee sanctioned, documents valid, returned by bank, in review, stuck at gateway]
    openings:
      train:
        - My payment to a supplier in Dubai is on hold.
        - Compliance has stopped my overseas transfer.
        - The tuition I sent to Canada has not arrived.
        - Our export payment is blocked over a purpose code.
      validation:
        - A remittance to Singapore is flagged and no one says why.
        - Our client in London says the wire never landed.
      test:
        - The hospital abroad is still expecting the deposit I made.
        - Foreign exchange checks have stalled our invoice to Germany.
    hinglish_openings:
      - Videsh bheja hua paisa atka hua hai.
      - International transfer rok diya gaya hai.
      - Bete ko America fees bheji thi, pahunchi nahi.
  merchant_outage:
    category: critical
    subject: Merchant payments down
    findings: [stuck at gateway, uptime below contract, test alert only, access key leaked, billed during outage]
    openings:
      train:
        - Our checkout is down and we are losing sales.
        - No payouts have reached our store today.
        - We got an alert that all our payments are failing.
        - Your gateway is breaching our uptime SLA right now.
      validation:
        - The merchant dashboard is red across the board.
        - None of our buyers can complete a purchase.
      test:
        - Every till in our chain has stopped taking cards.
        - Monitoring woke us to say your service is offline.
    hinglish_openings:
      - Hamari dukaan ke saare payment band hain.
      - Gateway down hai, dhandha ruk gaya.
      - Subah se ek bhi settlement nahi mila.
